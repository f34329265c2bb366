#include "dtrain/convert/conversion.hpp"

#include <algorithm>
#include <new>
#include <set>

#include "dtrain/core/error.hpp"
#include "dtrain/core/parallel.hpp"
#include "dtrain/shards/listing.hpp"
#include "output_folder.hpp"
#include "write_shards.hpp"

namespace dtrain {
namespace {

/// Increase this number when the format or meaning of a PartFile changes, so that stale files are not reused.
constexpr int64_t kPieceVersion = 1;
/// After an input error, the work folder is kept for a rerun only if it holds at least this many bytes.
constexpr int64_t kWorkWorthKeeping = 64 << 20;
constexpr size_t kMostSkippedPrinted = 100;
constexpr int64_t kMostParts = 100'000;

void check_arguments(const ImporterKind& kind, size_t sources, const ConversionOptions& options) {
  const std::string& last = kind.sources.back();
  const size_t least = kind.sources.size() - (last.starts_with('[') ? 1 : 0);
  if (sources < least || (sources > kind.sources.size() && !last.ends_with("..."))) {
    throw InputError("{} takes {}, but was given {}.{}", kind.name, join(kind.sources, " and "),
                     counted(static_cast<int64_t>(sources), "path"),
                     sources < least ? " Name the sources before the flags." : "");
  }
  if (options.out.empty()) throw InputError("--out is missing. Name a folder for the shards.");
  if ((options.valid_fraction > 0) == options.valid_out.empty()) {
    throw InputError("--valid-fraction and --valid-out go together. Give both, or neither.");
  }
  const auto whole = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)) / ""; };
  if (!options.valid_out.empty() && whole(options.out) == whole(options.valid_out)) {
    throw InputError("--out and --valid-out are both {}. Give each its own folder.", options.out.string());
  }
}

ImportRequest make_request(const std::vector<fs::path>& sources, const ConversionOptions& options) {
  ImportRequest request{.sources = sources, .valid_fraction = options.valid_fraction};
  if (options.like.empty()) return request;
  const Listing like = Listing::of(options.like);
  if (!like.manifest) {
    throw InputError("--like needs a dataset that dtrain-shard made, but {} has no {}.",
                     options.like.string(), kManifestName);
  }
  request.like = like.manifest->fields;
  return request;
}

/// Hashes the flags that affect what a PartFile holds.
RandomKey key_of(const ImporterKind& kind, Importer& importer, const ConversionOptions& options) {
  Keys keys;
  importer.declare(keys);
  RandomKey key = RandomKey(kPieceVersion).with(kind.name).with(values::write(options.valid_fraction));
  for (const Key& flag : keys.all()) key = key.with(flag.write());
  return key;
}

class Conversion {
 public:
  Conversion(const ImporterKind& kind, Importer& importer, const std::vector<fs::path>& sources,
             const ConversionOptions& options, Meter& meter)
      : kind_(kind),
        importer_(importer),
        options_(options),
        meter_(meter),
        key_(key_of(kind, importer, options)),
        train_(options.out, sources, options.force),
        request_(make_request(sources, options)) {
    if (!options.valid_out.empty()) valid_.emplace(options.valid_out, sources, options.force);
  }

  /// Runs this process's share of the jobs, and returns whether all --part processes are now done.
  bool do_part() {
    train_.open(/*shared=*/true);
    train_.note_begun(options_.part, key_);
    Intake intake = intake_for(options_.part);
    importer_.read(request_, intake);
    return train_.note_done(options_.part, key_);
  }

  std::vector<std::string> do_whole() {
    try {
      train_.open(/*shared=*/false);
      if (valid_) valid_->open(/*shared=*/false);
      std::vector<std::string> lines = make_datasets();
      clear_away();
      return lines;
    } catch (const InputError& error) {
      if (train_.work_bytes() < kWorkWorthKeeping) {
        clear_away();
        throw;
      }
      throw InputError("{}\nThe work so far is kept in {}, and another try goes on from it.", error.what(),
                       train_.work().string());
    }
  }

 private:
  [[nodiscard]] Intake intake_for(Part part) const {
    return {{.folder = train_.work(),
             .key = key_,
             // The default is one thread more than there are cores, since threads often wait for the disk.
             .threads = options_.threads.value_or(usable_cores() + 1),
             .part = part,
             .skips_bad = options_.skips_bad},
            meter_};
  }

  std::vector<std::string> make_datasets() {
    Intake intake = intake_for({});
    importer_.read(request_, intake);
    const Stock stock(intake, importer_.holds_out_by_class() ? options_.valid_fraction : 0);
    std::vector<int64_t> held_out = stock.side(/*held_out=*/true);
    check_sides(stock.size(), std::ssize(held_out), intake);
    if (importer_.holds_out_by_class() && valid_) note_unsplit_classes(stock, intake);
    std::vector<std::string> lines = notes_of(intake);

    const StagedShards train =
        write_shards(stock, stock.side(/*held_out=*/false), options_.shards, intake, train_.work());
    std::optional<StagedShards> valid;
    if (valid_) valid = write_shards(stock, std::move(held_out), std::nullopt, intake, valid_->work());
    lines.push_back(publish(train_, train, intake, intake.bad()));
    if (valid_ && valid) {
      lines.push_back(publish(*valid_, *valid, intake, {}));
      valid_->seal();
    }
    train_.seal();
    return lines;
  }

  void check_sides(int64_t all, int64_t held_out, Intake& intake) const {
    const std::string source = request_.sources.front().string();
    if (all == 0 && !intake.bad().empty()) {
      throw InputError("{} holds no samples but bad ones. The first of {}: {}", source,
                       with_commas(std::ssize(intake.bad())), intake.bad().front());
    }
    if (all == 0) {
      std::vector<std::string> hints = intake.tally().notes();
      hints.emplace_back("Is it the right source?");
      throw InputError("{} holds no samples. {}", source, join(hints, " "));
    }
    if (held_out == all || (held_out == 0 && valid_)) {
      throw InputError("--valid-fraction {} of {} leaves one side empty. Change it, or give more data.",
                       options_.valid_fraction, counted(all, "sample"));
    }
  }

  static void note_unsplit_classes(const Stock& stock, Intake& intake) {
    std::map<int64_t, std::set<bool>> sides;
    for (const bool held_out : {false, true}) {
      for (const int64_t sample : stock.side(held_out)) sides[stock.strata()[sample]].insert(held_out);
    }
    for (const auto& [label, present] : sides) {
      if (present.size() > 1) continue;
      intake.tally().add("Could not split {} with too few different samples", "class",
                         excerpt(intake.legends().at("target").classes.at(label)));
    }
  }

  [[nodiscard]] std::vector<std::string> notes_of(Intake& intake) const {
    std::vector<std::string> lines = intake.notes();
    for (std::string& line : intake.tally().notes()) lines.push_back(std::move(line));
    const std::span bad(intake.bad());
    if (bad.empty()) return lines;
    lines.push_back(fmt::format("Left out {}; {} lists them all:", counted(std::ssize(bad), "bad sample"),
                                (train_.folder() / Destination::kSkippedName).string()));
    for (const std::string& cause : bad.first(std::min(bad.size(), kMostSkippedPrinted))) {
      lines.push_back("  " + cause);
    }
    return lines;
  }

  [[nodiscard]] std::string publish(const Destination& destination, const StagedShards& shards,
                                    const Intake& intake, std::span<const std::string> skipped) const {
    destination.publish(
        {.kind = kind_.name, .mixed = true, .shards = shards.entries, .fields = intake.legends()},
        shards.folder, skipped);
    return fmt::format("Wrote {} in {} to {}{}", counted(shards.samples, "sample"),
                       counted(std::ssize(shards.entries), "shard"), destination.folder().string(),
                       shards.found > 0 ? fmt::format(", {} of them in an earlier try", shards.found) : "");
  }

  void clear_away() {
    if (valid_) valid_->clear_away();
    train_.clear_away();
  }

  const ImporterKind& kind_;
  const Importer& importer_;
  const ConversionOptions& options_;
  Meter& meter_;
  RandomKey key_;
  Destination train_;
  std::optional<Destination> valid_;
  ImportRequest request_;
};

Part parse_part(std::string_view text) {
  const size_t slash = std::min(text.find('/'), text.size());
  const int64_t number = parse_integer(text.substr(0, slash)).value_or(0);
  const int64_t count = parse_integer(text.substr(std::min(slash + 1, text.size()))).value_or(0);
  if (number < 1 || number > count || count > kMostParts) {
    throw InputError("write it as K/N, with K from 1 to N, and N up to {}", with_commas(kMostParts));
  }
  return {.index = number - 1, .count = count};
}

}  // namespace

void ConversionOptions::declare(Keys& keys) {
  keys.add("out", out, "the folder for the shards");
  keys.add("shards", shards, "auto", "how many shards to write there").between(1, 100000);
  keys.add("like", like, "a training set whose vocabulary, classes and feature settings to use");
  keys.add("valid-fraction", valid_fraction, "about what share of the samples to hold out").fraction();
  keys.add("valid-out", valid_out, "the folder for the samples held out");
  keys.add_switch("force", force, "replace a dataset that is already there");
  keys.add_switch("skip-bad", skips_bad, "leave out and list the samples that cannot be read");
  keys.add("threads", threads, "auto", "how many to work on; auto is one more than there are cores")
      .between(1, 1024);
  keys.add_parsed(
      "part", [this](std::string_view text) { part = parse_part(text); },
      [this] { return fmt::format("{}/{}", part.index + 1, part.count); },
      "do only this share of the work; the last part to end writes the shards");
}

std::vector<std::string> convert(const ImporterKind& kind, Importer& importer,
                                 const std::vector<fs::path>& sources, const ConversionOptions& options,
                                 Meter& meter) {
  check_arguments(kind, sources.size(), options);
  Conversion conversion(kind, importer, sources, options, meter);
  try {
    if (options.part.count > 1 && !conversion.do_part()) {
      return {fmt::format("Part {} of {} is done. The last to end writes {}.", options.part.index + 1,
                          options.part.count, options.out.string())};
    }
    return conversion.do_whole();
  } catch (const std::bad_alloc&) {
    throw Error("there is too little memory to convert {}. Give the job more, or lower --threads.",
                sources.front().string());
  }
}

}  // namespace dtrain

#include "dtrain/sampling/config.hpp"

#include <cmath>

#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::sampling {
namespace {

constexpr int64_t kMaxLength = 1 << 24;

/// Parses a length in tokens or frames ("400"), or in seconds of audio ("4s"), which it converts to frames.
int64_t parse_length(std::string_view text) {
  const bool in_seconds = text.ends_with('s') || text.ends_with('S');
  const double number = parse_real(trim(text.substr(0, text.size() - (in_seconds ? 1 : 0)))).value_or(0);
  const double length = in_seconds ? std::round(number * kFramesPerSecond) : number;
  if (length < 1 || length > kMaxLength || length != std::floor(length)) {
    throw InputError("write tokens or frames from 1 to {}, as in 400, or seconds of audio, as in 4s",
                     with_commas(kMaxLength));
  }
  return static_cast<int64_t>(length);
}

config::Key& add_length(config::Keys& keys, std::string name, std::optional<int64_t>& field,
                        std::string help) {
  config::Key& key = keys.add(std::move(name), field, "none", std::move(help));
  key.read = [&field](std::string_view text) {
    field.reset();
    if (!text.empty() && lower_case(text) != "none") field = parse_length(text);
  };
  return key;
}

}  // namespace

void BatchConfig::declare(config::Keys& keys) {
  // Setting one of these three keys clears the other two, so that the one given last wins.
  const auto add_budget = [&](const char* name, std::optional<int64_t>& own, int limit, const char* help) {
    config::Key& added = keys.add(name, own, "", help).between(1, limit);
    added.read = [read = added.read, this, &own](std::string_view text) {
      read(text);
      for (std::optional<int64_t>* other : {&size, &tokens, &seconds}) {
        if (own && other != &own) other->reset();
      }
    };
  };
  add_budget("batch.size", size, 1 << 24, "the number of samples in each lane's batch");
  add_budget("batch.tokens", tokens, kMaxLength,
             "the most tokens or audio frames in each lane's batch, padding included; replaces batch.size");
  add_budget("batch.seconds", seconds, 100000,
             "the most seconds of audio in each lane's batch, padding included, at 100 frames a second; "
             "replaces batch.size");
  add_length(keys, "batch.quadratic", quadratic,
             "a length Q that shrinks batches of long samples to fit in memory: a sample of length T counts "
             "as T + T²/Q against batch.tokens or batch.seconds");
  keys.add("batch.accumulate", accumulate,
           "the number of lanes (micro-batches) that each rank accumulates in a step, unless batch.lanes is "
           "set; to resume with more lanes, set batch.lanes")
      .between(1, kMaxLanes)
      .resume(config::OnResume::free);
  keys.add("batch.lanes", lanes, "auto",
           "the number of lanes (micro-batches) in a step over all ranks, whatever the rank count; auto is "
           "ranks × batch.accumulate")
      .between(1, kMaxLanes)
      .resume(config::OnResume::free);
}

std::string_view BatchConfig::unit() const {
  if (seconds) return "second";
  return tokens ? "token" : "sample";
}

std::string_view BatchConfig::key() const {
  if (seconds) return "batch.seconds";
  return tokens ? "batch.tokens" : "batch.size";
}

std::optional<int64_t> BatchConfig::token_budget() const {
  return seconds ? std::optional(*seconds * kFramesPerSecond) : tokens;
}

double BatchConfig::cost(int64_t length) const {
  const auto linear = static_cast<double>(length);
  return quadratic ? linear + (linear * linear / static_cast<double>(*quadratic)) : linear;
}

double BatchConfig::units(int64_t length) const {
  return token_budget() ? cost(length) / static_cast<double>(seconds ? kFramesPerSecond : 1) : 1;
}

int64_t BatchConfig::capacity(int64_t length, int64_t amount) const {
  if (!token_budget()) return amount;
  const auto room = static_cast<double>(amount * (seconds ? kFramesPerSecond : 1));
  return std::max<int64_t>(static_cast<int64_t>(room / cost(length)), 1);
}

void BucketConfig::declare(config::Keys& keys) {
  keys.add("bucket.count", count, "auto",
           "the number of buckets that samples are grouped into by length; auto chooses it from the data and "
           "the lane count")
      .between(1, kMaxBuckets);
  keys.add("bucket.agree", agree,
           "all lanes take the same length bucket in a step, so that no rank waits; false lets each lane "
           "draw its own, for comparison");
  keys.add("bucket.edges", edges,
           "where the length buckets are cut: optimal (the least padding), exponential, quantile, or a list "
           "of each bucket's longest length, as in 10, 20 or 2s, 4s")
      .read = [this](std::string_view text) {
    edges = lower_case(text);
    const std::vector<int64_t> given = listed_edges();
    if (!given.empty()) edges = config::values::write(given);
  };
  add_length(keys, "bucket.min_length", min_length,
             "samples shorter than this are left out of training; in tokens or frames, as 50, or in seconds, "
             "as 0.5s")
      .resume(config::OnResume::fixed);
  add_length(
      keys, "bucket.max_length", max_length,
      "samples longer than this are left out of training; in tokens or frames, as 400, or in seconds, as 20s")
      .resume(config::OnResume::fixed);
}

std::vector<int64_t> BucketConfig::listed_edges() const {
  std::vector<int64_t> lengths;
  if (edges == "optimal" || edges == "exponential" || edges == "quantile") return lengths;
  if (edges.find_first_of("0123456789") == std::string::npos) {
    throw InputError("choose from optimal, exponential and quantile, or list lengths");
  }
  for (const std::string_view item : split(edges, ", \t")) lengths.push_back(parse_length(item));
  if (std::ssize(lengths) >= kMaxBuckets ||
      std::ranges::adjacent_find(lengths, std::greater_equal<>()) != lengths.end()) {
    throw InputError("list fewer than {} lengths, each longer than the one before", kMaxBuckets);
  }
  return lengths;
}

}  // namespace dtrain::sampling

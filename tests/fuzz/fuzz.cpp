// The libFuzzer targets. DTRAIN_FUZZ_TARGET picks one, and tools/fuzz.sh builds and runs them. A parser may
// throw InputError, and nothing else.
#include <cstdlib>
#include <map>

#include "convert/importers/audio/manifests.hpp"
#include "convert/importers/audio/speed_suffix.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/convert/importer.hpp"
#include "dtrain/images/codec.hpp"
#include "images/decoder.hpp"

namespace dtrain {
namespace {

/// The importer's work folder. The input files are written to the current folder.
constexpr const char* kWork = "work";

/// Splits the input at form feeds, and writes the parts to files with these names.
void write_parts(std::string_view input, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const size_t end = name == *std::rbegin(names) ? input.size() : std::min(input.find('\f'), input.size());
    io::File(name, io::File::Mode::replace).write(input.substr(0, end));
    input.remove_prefix(std::min(end + 1, input.size()));
  }
}

void with_context(const std::function<void(convert::ImportContext&)>& work) {
  fs::remove_all(kWork);
  io::make_folder(kWork);
  convert::ConversionProgress progress;
  convert::ImportContext context({.folder = kWork, .key = RandomKey(), .skips_bad = true}, progress);
  try {
    work(context);
  } catch (const InputError&) {
    return;
  }
}

void import(std::unique_ptr<convert::Importer> (*make)(), const std::vector<std::string>& words) {
  const std::unique_ptr<convert::Importer> importer = make();
  config::Keys keys;
  importer->declare(keys);
  const config::CommandLine line = config::parse_command_line(words, keys);
  keys.apply(line.settings);
  with_context([&](convert::ImportContext& context) {
    importer->read({.sources = {line.operands.begin(), line.operands.end()}}, context);
  });
}

void fuzz_tables(std::string_view input) {
  write_parts(input, {"table"});
  import(convert::make_table_importer, {"table", "--target", "y", "--tokens", "char"});
}

void fuzz_lexicon(std::string_view input) {
  write_parts(input, {"lexicon"});
  import(convert::make_lexicon_importer, {"lexicon", "--no-stress"});
}

void fuzz_arrays(std::string_view input) {
  write_parts(input, {"x.npy", "y.npy"});
  if (input.starts_with('\0')) {
    return import(convert::make_idx_importer, {"x.npy", "y.npy", "--classes", "a,b,c"});
  }
  import(convert::make_hdf5_importer, {"x.npy", "y.npy"});
}

/// Fuzzes the readers of speech manifests. No audio is decoded.
void fuzz_speech(std::string_view input) {
  write_parts(input, {"kaldi/wav.scp", "kaldi/text", "kaldi/segments"});
  write_parts(input, {"manifest"});
  with_context([&](convert::ImportContext& context) {
    convert::Corpus corpus{.context = context};
    convert::read_utterances(input.find('\f') == std::string_view::npos ? "manifest" : "kaldi", corpus);
  });
}

void fuzz_boxes(std::string_view input) {
  if (input.starts_with('{')) {
    write_parts(input, {"coco.json"});
    import(convert::make_coco_importer, {"coco.json", "set/images"});
  } else if (input.starts_with('<')) {
    write_parts(input, {"set/Annotations/a.xml"});
    import(convert::make_voc_importer, {"set"});
  } else {
    write_parts(input, {"set/labels/a.txt"});
    import(convert::make_yolo_importer, {"set/data.yaml"});
  }
}

template <class Value>
void read_as(const std::string& text) {
  try {
    Value value{};
    config::values::read(text, value);
    config::values::write(value);
  } catch (const InputError&) {
    return;
  }
}

void fuzz_config(std::string_view input) {
  write_parts(input, {"config"});
  config::Settings settings;
  try {
    settings = config::read_ini("config");
  } catch (const InputError&) {
    return;
  }
  for (const config::Setting& setting : settings) {
    for (const auto read : {read_as<bool>, read_as<int64_t>, read_as<std::vector<double>>, read_as<fs::path>,
                            read_as<Duration>}) {
      read(setting.value);
    }
  }
}

void fuzz_exif(std::string_view input) {
  images::Orientation::from_exif({reinterpret_cast<const uint8_t*>(input.data()), input.size()});
}

/// Creates the files that a fuzzed input may refer to.
void make_fixtures() {
  for (const char* folder : {"kaldi", "set/images", "set/labels", "set/Annotations"}) io::make_folder(folder);
  images::Image image({.width = 4, .height = 3});
  std::fill_n(image.row(0), image.size().bytes(), 0);
  io::write_atomically("set/images/a.jpg", as_text(images::encode_jpeg(image.view(), 50)));
  io::write_atomically("set/data.yaml", "train: images\nnames: [a, b]\n");
  io::write_atomically("a.wav", "");
}

using Target = void (*)(std::string_view);

Target chosen_target() {
  const std::map<std::string, Target> targets = {
      {"arrays", fuzz_arrays},   {"boxes", fuzz_boxes},   {"config", fuzz_config}, {"exif", fuzz_exif},
      {"lexicon", fuzz_lexicon}, {"speech", fuzz_speech}, {"tables", fuzz_tables}};
  const char* name = std::getenv("DTRAIN_FUZZ_TARGET");
  make_fixtures();
  return targets.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace dtrain

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const dtrain::Target target = dtrain::chosen_target();
  target({reinterpret_cast<const char*>(bytes), size});
  return 0;
}

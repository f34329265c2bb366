// The libFuzzer targets. DTRAIN_FUZZ_TARGET picks one, and tools/fuzz.sh builds and runs them. A parser may
// throw InputError, and nothing else.
#include <cstdlib>
#include <map>
#include <sstream>

#include "audio/unread_audio.hpp"
#include "convert/formats/segments.hpp"
#include "convert/importers/audio/manifests.hpp"
#include "convert/importers/audio/speed_suffix.hpp"
#include "dtrain/audio/reader.hpp"
#include "dtrain/config/settings.hpp"
#include "dtrain/convert/importer.hpp"
#include "dtrain/convert/table_inputs.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/io/file_format.hpp"
#include "h5/chunks/codecs.hpp"
#include "images/decoder.hpp"
#include "pt2.hpp"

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

std::span<const std::byte> bytes_of(std::string_view input) { return std::as_bytes(std::span(input)); }

void allow_refusal(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError&) {
    return;
  }
}

void with_context(const std::function<void(convert::ImportContext&)>& work) {
  fs::remove_all(kWork);
  io::make_folder(kWork);
  convert::ConversionProgress progress;
  convert::ImportContext context({.folder = kWork, .key = RandomKey(), .skips_bad = true}, progress);
  allow_refusal([&] { work(context); });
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
  shards::FieldMetadata model;
  model.columns = {"a", "a=(missing)", "b=red", "b=blue"};
  model.column_means = {1.5, 0.1, 0.5, 0.5};
  allow_refusal([&] { convert::TableInputs::read("table", model); });
}

/// Fuzzes the reader of sentences, and the naming of formats that are not read.
void fuzz_text(std::string_view input) {
  write_parts(input, {"text"});
  allow_refusal([] { io::refuse_known_format("text", "HDF5"); });
  allow_refusal([] {
    for (convert::SegmentReader reader("text"); reader.next();) continue;
  });
}

/// Fuzzes the framing of HDF5's LZ4 filter, which is dtrain's own code, and the calls to the other codecs.
void fuzz_chunks(std::string_view input) {
  for (const H5Z_filter_t filter : {32000, 32001, 32004, 32015}) {
    h5::decompress_chunk(filter, bytes_of(input), 4096);
  }
}

void fuzz_images(std::string_view input) {
  allow_refusal([&] {
    images::EncodedImage image(bytes_of(input));
    const images::Size size = image.size();
    // A larger image only makes the fuzzer slow.
    if (size.width * size.height > 100'000) return;
    if (image.is_deep()) std::ignore = images::EncodedImage(bytes_of(input)).measure_levels();
    const images::Size half = {.width = size.width - (size.width / 2),
                               .height = size.height - (size.height / 2)};
    std::ignore = std::move(image).decode({.left = size.width / 2, .top = size.height / 2, .size = half});
  });
}

/// Fuzzes the walks through the chunks of a WAV and the pages of an Ogg, alone and within the reader.
void fuzz_sound(std::string_view input) {
  for (const auto walk : {audio::wav_has_more_audio, audio::ogg_is_chained}) {
    std::istringstream file{std::string(input)};
    walk(file);
  }
  write_parts(input, {"sound"});
  allow_refusal([] { audio::AudioReader("sound").read(0, 0.05, {}); });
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
  } else if (input.starts_with('#')) {
    write_parts(input, {"darknet/obj.data", "darknet/obj.names", "darknet/train.txt"});
    import(convert::make_yolo_importer, {"darknet/obj.data"});
  } else {
    write_parts(input, {"set/labels/a.txt"});
    import(convert::make_yolo_importer, {"set/data.yaml"});
  }
}

template <class Value>
void read_as(const std::string& text) {
  allow_refusal([&] {
    Value value{};
    config::values::read(text, value);
    config::values::write(value);
  });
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
  for (const char* folder : {"darknet", "kaldi", "set/images", "set/labels", "set/Annotations"}) {
    io::make_folder(folder);
  }
  images::Image image({.width = 4, .height = 3});
  std::fill_n(image.row(0), image.size().bytes(), 0);
  io::write_atomically("set/images/a.jpg", as_text(images::encode_jpeg(image.view(), 50)));
  fs::copy_file("set/images/a.jpg", "darknet/a.jpg", fs::copy_options::overwrite_existing);
  io::write_atomically("darknet/a.txt", "0 .5 .5 1 1");
  io::write_atomically("set/data.yaml", "train: images\nnames: [a, b]\n");
  io::write_atomically("a.wav", "");
}

using Target = void (*)(std::string_view);

Target chosen_target() {
  const std::map<std::string, Target> targets = {
      {"arrays", fuzz_arrays}, {"boxes", fuzz_boxes},   {"chunks", fuzz_chunks},   {"config", fuzz_config},
      {"exif", fuzz_exif},     {"images", fuzz_images}, {"lexicon", fuzz_lexicon}, {"sound", fuzz_sound},
      {"speech", fuzz_speech}, {"pt2", fuzz_pt2},       {"tables", fuzz_tables},   {"text", fuzz_text}};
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

#include "dtrain/h5/appender.hpp"

#include <hdf5.h>
#include <sys/resource.h>

#include <csignal>
#include <numeric>

#include "dtrain/h5/file.hpp"
#include "support.hpp"

namespace dtrain::h5 {
namespace {

using Numbers = std::vector<int64_t>;
using Texts = std::vector<std::string>;

/// Makes the disk seem full once a file has this many bytes.
class SizeLimit {
 public:
  explicit SizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{.rlim_cur = bytes, .rlim_max = before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;
  ~SizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

Texts taken(const std::vector<char*>& pointers) {
  Texts texts;
  for (char* pointer : pointers) {
    texts.emplace_back(pointer == nullptr ? "" : pointer);
    H5free_memory(pointer);
  }
  return texts;
}

TEST(Appender, RowsOfAnySizeComeBackInOrderOnceItIsClosed) {
  const Scratch scratch;
  const fs::path path = scratch.path() / "out.h5";
  Numbers all(90'000);
  std::iota(all.begin(), all.end(), 0);
  Appender out(path);
  for (const Range part : {Range{0, 30'000}, Range{30'000, 30'000}, Range{30'000, 90'000}}) {
    const auto bytes = std::as_bytes(std::span(all).subspan(part.begin, part.size()));
    out.append("single", ElementType::int64, {}, bytes);
    out.append("output/values", ElementType::int64, Numbers{2, 3}, bytes);
    out.append("larger_than_a_chunk", ElementType::int64, Numbers{3, 10'000}, bytes);
  }
  out.append("none", ElementType::float32, Numbers{4, 0}, {});
  EXPECT_FALSE(fs::exists(path));
  out.close();

  const Reader file(path);
  EXPECT_EQ(file.open_array("single").shape(), Numbers{90'000});
  EXPECT_EQ(file.open_array("output/values").shape(), (Numbers{15'000, 2, 3}));
  EXPECT_EQ(file.open_array("none").shape(), (Numbers{0, 4, 0}));
  for (const char* name : {"single", "output/values", "larger_than_a_chunk"}) {
    EXPECT_EQ(file.read_integers(name), all) << name;
  }
}

TEST(Appender, TextsAreUtf8OfAnyLength) {
  const Scratch scratch;
  const fs::path path = scratch.path() / "out.h5";
  const Texts texts = {"größe", "", std::string(100'000, 'x')};
  Appender out(path);
  out.append_texts("name", std::span(texts).first(1));
  out.append_texts("name", std::span(texts).last(2));
  EXPECT_TRUE(refuses([&] { out.append_texts("name", Texts{std::string(1, '\0')}); }, "NUL"));
  out.set_attribute("run", "first");
  out.set_attribute("run", "second");
  out.close();

  const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  const Handle dataset(H5Dopen2(file.get(), "name", H5P_DEFAULT));
  const Handle type(H5Dget_type(dataset.get()));
  EXPECT_EQ(H5Tget_cset(type.get()), H5T_CSET_UTF8);
  ASSERT_EQ(H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset.get())).get()), 3);
  std::vector<char*> pointers(3);
  H5Dread(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(pointers.data()));
  EXPECT_EQ(taken(pointers), texts);
  pointers = {nullptr};
  H5Aread(Handle(H5Aopen(file.get(), "run", H5P_DEFAULT)).get(), type.get(),
          static_cast<void*>(pointers.data()));
  EXPECT_EQ(taken(pointers), Texts{"second"});
}

TEST(Appender, RefusesRowsThatDoNotFitAndPathsThatCannotBeFiles) {
  const Scratch scratch;
  const std::vector<std::byte> bytes(24);
  Appender out(scratch.path() / "out.h5");
  out.append("x", ElementType::int32, Numbers{3}, bytes);
  EXPECT_TRUE(
      refuses<Error>([&] { out.append("x", ElementType::int32, Numbers{2}, bytes); }, "one type and shape"));
  EXPECT_TRUE(
      refuses<Error>([&] { out.append("x", ElementType::int8, Numbers{3}, bytes); }, "one type and shape"));
  EXPECT_TRUE(
      refuses<Error>([&] { out.append("y", ElementType::int32, Numbers{4}, bytes); }, "not whole rows"));
  EXPECT_TRUE(refuses([&] { Appender(scratch.path()).close(); }, "it is a folder"));
  EXPECT_TRUE(refuses([&] { Appender(scratch.path() / "no/out.h5").close(); }, "No such file"));
}

TEST(Appender, AFullDiskIsAnErrorThatLeavesTheOldFileAlone) {
  const Scratch scratch;
  const fs::path path = scratch.file("out.h5", "old");
  const auto write = [&] {
    Appender out(path);
    for (int i = 0; i < 20; ++i) {
      out.append("x", ElementType::uint8, {}, std::vector<std::byte>(10'000));
      out.append_texts("text", Texts(100, std::string(100, 'x')));
    }
    out.close();
  };
  for (rlim_t bytes = 1000; bytes < 400'000; bytes += 37'000) {
    const SizeLimit limit(bytes);
    EXPECT_TRUE(refuses<Error>(write, "Check the free space"));
  }
  EXPECT_EQ(io::read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
  write();
  EXPECT_EQ(Reader(path).open_array("x").shape(), Numbers{200'000});
}

}  // namespace
}  // namespace dtrain::h5

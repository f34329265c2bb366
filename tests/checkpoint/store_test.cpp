// Which files a run's checkpoints folder keeps.
#include "dtrain/checkpoint/store.hpp"

#include <ATen/ATen.h>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "one_rank.hpp"
#include "support.hpp"

namespace dtrain::checkpoint {
namespace {

class Store : public testing::Test {
 protected:
  void SetUp() override { io::make_folder(store_.folder()); }

  [[nodiscard]] const CheckpointStore& store() const { return store_; }
  [[nodiscard]] fs::path file(const std::string& name) const { return store_.folder() / name; }

  static void write(const fs::path& path, int64_t step, double weight) {
    write_checkpoint(path, {.step = step, .data = Json::object(), .progress = Json::object()},
                     {{"model/w", at::full({2}, weight)}}, [] {});
  }

  void save(int64_t step, const Retention& retention) const {
    write(store_.path_of(step), step, static_cast<double>(step));
    store_.publish(step, retention, [] {});
  }

 private:
  Scratch run_;
  CheckpointStore store_{run_.path()};
};

TEST_F(Store, OnlyTheCheckpointsThatTheRunListsAreDeleted) {
  write(store().path_of(1), 1, 0);
  save(5, {});
  save(6, {.expired = {5}});
  EXPECT_EQ(store().steps(), (std::vector<int64_t>{1, 6}));
}

TEST_F(Store, AnAliasThatIsTheOnlyCopyIsResumedFromAndOutlivesItsName) {
  save(5, {.best = 5});
  save(9, {.best = 5});
  fs::remove(store().path_of(9));
  EXPECT_EQ(store().candidates().front(), file("latest.h5"));
  fs::remove(store().path_of(5));
  save(12, {});
  EXPECT_EQ(store().steps(), (std::vector<int64_t>{5, 9, 12}));
  EXPECT_FALSE(fs::exists(file("best.h5")));
}

TEST_F(Store, AUsersOwnFileUnderAnAliasIsSetAside) {
  save(5, {.best = 5});
  write(file("best.h5"), 5, -1);
  const std::string own = io::read_file(file("best.h5"));
  save(6, {.best = 6});
  EXPECT_EQ(io::read_file(file("best.h5.replaced")), own);
  EXPECT_FALSE(fs::exists(file("latest.h5.replaced")));
}

TEST_F(Store, ASecondDamagedFileDoesNotReplaceTheFirst) {
  for (const char* contents : {"first", "second"}) {
    io::write_atomically(store().path_of(3), contents);
    store().clean_up({store().path_of(3)}, [] {});
  }
  EXPECT_EQ(io::read_file(store().path_of(3) += ".damaged"), "first");
  EXPECT_EQ(io::read_file(store().path_of(3) += ".damaged.2"), "second");
}

}  // namespace
}  // namespace dtrain::checkpoint

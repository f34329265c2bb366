#include "dtrain/io/folder_lock.hpp"
#include "dtrain/io/scratch_folder.hpp"
#include "support.hpp"

namespace dtrain::io {
namespace {

class Locks : public testing::Test {
 protected:
  [[nodiscard]] const fs::path& folder() const { return scratch_.path(); }

  /// Takes the lock and releases it. Only a takeover waits out the `lease`, so other tests may give a long
  /// one.
  void take(double lease, const ProgressCallback& on_progress = [] {}) const {
    FolderLock(folder(), on_progress, lease).check_still_held();
  }

 private:
  Scratch scratch_;
};

TEST_F(Locks, AFolderHasOneHolderAtATime) {
  {
    FolderLock first(folder(), [] {}, 0.2);
    EXPECT_TRUE(refuses([&] { take(100); }, "in use by another job, on " + host_name()));
    EXPECT_FALSE(first.is_lost());
  }
  EXPECT_NO_THROW(take(100));
}

TEST_F(Locks, AHolderOnAnotherNodeIsKnownByItsRenewalsAlone) {
  int renewals = 0;
  const auto renew = [&] {
    write_atomically(folder() / ".lock", fmt::format("far, process 1\n{}", ++renewals));
  };
  EXPECT_TRUE(refuses([&] { take(100, renew); }, "on far, process 1."));
  EXPECT_NO_THROW(take(0.2));
}

TEST_F(Locks, ALockThatOutlivesItsNodeIsNotInTheWay) {
  write_atomically(folder() / ".lock", "far, process 1\n1");
  File kept_by_the_server(folder() / ".lock", File::Mode::update);
  ASSERT_EQ(kept_by_the_server.try_lock(), File::Lock::taken);
  EXPECT_NO_THROW(take(0.2));
}

TEST_F(Locks, AFrozenHolderThatWakesWithinARenewalCannotTakeTheLockBack) {
  File frozen_holders_file(folder() / ".lock", File::Mode::update);
  frozen_holders_file.write("far, process 1\n1");
  const FolderLock successor(folder(), [] {}, 0.2);
  EXPECT_FALSE(frozen_holders_file.is_at_its_path());
  EXPECT_TRUE(read_file(folder() / ".lock").starts_with(host_name() + ","));
}

TEST_F(Locks, ScratchFoldersInUseAreSparedAndAbandonedOnesRemoved) {
  const ScratchFolder living(folder(), "kind");
  const fs::path abandoned = living.path().string() + "-of-a-killed-job";
  fs::copy(living.path(), abandoned);
  const ScratchFolder next(folder(), "kind");
  EXPECT_TRUE(fs::exists(living.path()));
  EXPECT_FALSE(fs::exists(abandoned));
}

TEST(AtomicFile, LeavesTheOldFileUnlessCommitted) {
  const Scratch scratch;
  const fs::path path = scratch.file("a", "old");
  {
    const AtomicFile file(path);
    File(file.temporary(), File::Mode::replace).write("new");
  }
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

}  // namespace
}  // namespace dtrain::io

#include "dtrain/run/traits.hpp"

#include <gtest/gtest.h>

namespace dtrain::run {
namespace {

report::RunLog::Traits traits_of(const std::string& task, const std::string& optimizer = "adamw") {
  report::RunLog log;
  log.config = {{"task", task}, {"optim.name", optimizer}};
  return with_traits(log).traits;
}

TEST(Traits, EachTaskTellsTheReportOfItself) {
  for (const std::string task :
       {"classify", "regress", "seq2seq", "ctc", "transducer", "detect", "script", "unloaded"}) {
    SCOPED_TRACE(task);
    const bool writes_tokens = task == "seq2seq" || task == "ctc" || task == "transducer";
    EXPECT_EQ(traits_of(task).loss_unit, writes_tokens ? "target token" : "sample");
    EXPECT_EQ(traits_of(task).first_loss_varies, task == "regress" || task == "script");
    EXPECT_EQ(traits_of(task).has_beam_search, writes_tokens);
  }
}

TEST(Traits, OnlySgdAndLarsAreLikeSgd) {
  for (const std::string name : {"sgd", "adam", "adamw", "lars", "lamb", "muon"}) {
    EXPECT_EQ(traits_of("classify", name).is_like_sgd, name == "sgd" || name == "lars") << name;
  }
}

}  // namespace
}  // namespace dtrain::run

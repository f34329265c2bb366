#include "dtrain/sampling/config.hpp"

namespace dtrain {
namespace {

/// Makes giving `key` a value take away that of `other`, so that the one given last wins.
void displace(Key& key, const std::optional<int64_t>& own, std::optional<int64_t>& other) {
  key.read = [read = key.read, &own, &other](std::string_view text) {
    read(text);
    if (own) other.reset();
  };
}

}  // namespace

void BatchConfig::declare(Keys& keys) {
  displace(keys.add("batch.size", size, "", "samples in a lane's batch").between(1, 1 << 24), size, tokens);
  displace(keys.add("batch.tokens", tokens, "", "padded tokens in a lane's batch, in place of batch.size")
               .between(1, 1 << 24),
           tokens, size);
  keys.add("batch.accumulate", accumulate,
           "lanes on each rank, unless batch.lanes is set; to resume with more, give that")
      .between(1, 1 << 16)
      .resume(OnResume::free);
  keys.add("batch.lanes", lanes, "auto", "lanes in all, whatever the ranks; auto is ranks × batch.accumulate")
      .between(1, 1 << 20)
      .resume(OnResume::free);
}

void BucketConfig::declare(Keys& keys) {
  keys.add("bucket.count", count, "auto", "length buckets; auto is chosen from the data and the lanes")
      .between(1, 256);
  keys.add("bucket.agree", agree, "false lets each lane draw its own bucket, for comparison");
}

}  // namespace dtrain

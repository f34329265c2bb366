#include "dtrain/config/own_settings.hpp"

#include "dtrain/core/error.hpp"

namespace dtrain {

void refuse_exclusive_keys(KeyGroup group, OwnSettings settings, std::string_view owner,
                           std::string_view chosen) {
  OwnSettings defaults;
  Keys default_keys;
  Keys given_keys;
  group(default_keys, defaults);
  group(given_keys, settings);
  for (const Key& key : given_keys.all()) {
    if (!key.is_exclusive || key.write() == default_keys.find({.key = key.name}).write()) continue;
    throw InputError("{} is for {}, but {}. Leave it out.", key.name, owner, chosen);
  }
}

}  // namespace dtrain

#pragma once

#include <string>

#include "dtrain/core/json.hpp"
#include "dtrain/shards/contents.hpp"
#include "dtrain/shards/field.hpp"

/// The parts of an inspection that say how a dataset is stored, and what a user's model makes of it.
namespace dtrain {

Json storage_json(const h5::Item& values);
std::string storage_text(const Json& storage);

Json tensor_json(const std::string& name, const FieldLayout& layout);
std::string tensor_text(const Json& tensor);

/// Why an entry is not among the fields of a file that has so many samples.
std::string why_no_field(const Contents::Entry& entry, int64_t samples);
Json left_out_json(const Contents::Entry& entry, const std::string& reason);
std::string left_out_text(const std::string& name, const Json& entry);

}  // namespace dtrain

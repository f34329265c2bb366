#include "contract/rig.hpp"
#include "standin/script.hpp"

void dtrain::forbid_host_waits(bool forbidden) { dtrain::standin::forbid_stalls(forbidden); }

dtrain_module(telemetry SOURCES console.cpp eta.cpp event_log.cpp phases.cpp USES dtrain_core)

dtrain_module(metrics USES dtrain_core)
target_compile_options(dtrain_metrics PRIVATE -ffp-contract=off)
target_link_libraries(dtrain_metrics PRIVATE Boost::headers Utf8Proc::Utf8Proc)

dtrain_module(metrics SOURCES bleu.cpp coco.cpp detection.cpp error_rate.cpp unicode.cpp)
target_compile_options(dtrain_metrics PRIVATE -ffp-contract=off)
target_link_libraries(dtrain_metrics PRIVATE Boost::headers Utf8Proc::Utf8Proc)

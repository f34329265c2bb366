# Defines SentencePiece::Processor and SentencePiece::Trainer. The library ships no CMake package.
find_path(SentencePiece_INCLUDE_DIR sentencepiece_processor.h)
find_library(SentencePiece_Processor_LIBRARY sentencepiece)
find_library(SentencePiece_Trainer_LIBRARY sentencepiece_train)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SentencePiece
  REQUIRED_VARS SentencePiece_Processor_LIBRARY SentencePiece_Trainer_LIBRARY SentencePiece_INCLUDE_DIR)

foreach(part Processor Trainer)
  add_library(SentencePiece::${part} UNKNOWN IMPORTED)
  set_target_properties(SentencePiece::${part} PROPERTIES
    IMPORTED_LOCATION ${SentencePiece_${part}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${SentencePiece_INCLUDE_DIR})
endforeach()

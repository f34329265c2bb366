#pragma once

#include "dtrain/loader/audio_loader.hpp"
#include "dtrain/tasks/task.hpp"

namespace dtrain::tasks {

/// The loader of a field of utterances. Throws InputError if an augmentation cannot reach the model.
inline loader::AudioLoader audio_loader_for(const TaskSetup& setup, const FieldSpec& field) {
  if (field.is_waveform && setup.augment.has_spec_augment()) {
    throw InputError(
        "augment.freq_masks, augment.time_masks and augment.time_warp change features, but {} takes the "
        "waveform. Turn them off; augment.speeds and augment.noise do work on it.",
        setup.model.file.string());
  }
  return loader::AudioLoader({.augment = setup.augment,
                              .noise = setup.noise,
                              .normalizes = setup.normalize,
                              .gives_waveform = field.is_waveform,
                              .bins = field.layout.shape.back()});
}

}  // namespace dtrain::tasks

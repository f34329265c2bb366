"""The transducer's loss against torchaudio's."""

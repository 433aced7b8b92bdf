"""What actors record and the learner learns from: observations, chunks and returns."""

"""Policy files, and how they travel from the learner to the actors."""

"""Planning, training and scoring a study's stages, and mirroring them to MLflow and Optuna."""

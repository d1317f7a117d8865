"""What a model is told: prompts, previews, observations and the transcript."""

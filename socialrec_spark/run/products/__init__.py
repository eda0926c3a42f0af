"""What a job makes of a trained model: each product is scored on every fold, then published."""

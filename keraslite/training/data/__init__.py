"""Input: from what the user gives to blocks of batches."""

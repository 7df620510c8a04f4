"""The contract between Earmark and its users: messages, their encodings, and the topics that carry them."""

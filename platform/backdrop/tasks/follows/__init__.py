"""The follows task: rank the accounts that are offered to a user by the chance of a follow."""

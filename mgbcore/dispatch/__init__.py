"""What an operator is, and how a call of one is run or recorded. No operator is defined here."""

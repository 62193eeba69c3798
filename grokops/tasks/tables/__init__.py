"""Reading a user's operation table into a form that depends only on the table's content."""

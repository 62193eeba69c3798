"""What a run or a study is: frozen pydantic models, and the files they are read from."""

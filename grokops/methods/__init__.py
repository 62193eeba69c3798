"""The built-in methods: penalties, gradient transforms and constraints."""

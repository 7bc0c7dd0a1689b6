"""Who is calling, and what each caller may do: principals, tokens and OAuth grants."""

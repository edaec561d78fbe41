"""The rules of a set of sequence pairs, and what they say of a model's answers.

`rules.py` and `adapt.py` are the doors. `grammar.py` finds the rules and answers by them, from `words.py`,
`joins.py` and `phrases.py`. What it cannot answer, `questions.py` puts to the model.
"""

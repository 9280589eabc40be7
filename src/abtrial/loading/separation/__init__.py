"""Keep what is under test out of every arm that is not meant to have it.

`separate.separate` is the entry point. It finds the parts under test (`tested`), looks for copies
of them (`copies`) and takes those out of the trees (`trees`) of the `variants` and `seeds`. It
then stops `prompts` from pointing to them, and gives the `statements` that only an arm with the
skill can meet a check of their own. Where the experiment could mean either of two things, it is
refused, and the user decides with `without` or `include`.
"""

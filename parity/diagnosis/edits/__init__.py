"""One catalogue of small edits. Made in a right pair, they are mutants. One that mends a wrong pair is the cause."""

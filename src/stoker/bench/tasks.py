"""Requests for new text, as people write them.

A draft model's gain depends on how predictable the reply is, so made-up text would misstate it.
Each asks for a long reply, and holds nothing that the reply could copy at length.
"""

PROSE = (
    "Explain in detail, for a curious teenager, why the sea has tides.",
    "Explain in several paragraphs how a vaccine teaches the body to fight a disease.",
    "Why do prices rise over the years, and what can a central bank do? Answer in an essay.",
    "Write an essay on how the printing press changed life in Europe.",
    "Describe in detail how a colony of honeybees lives through the four seasons.",
    "Write a short essay that weighs living in a city against living in the country.",
    "Write a long letter to an old friend about my first month as a teacher in a mountain village.",
    "Write a full letter that asks the town council to keep our library open, with three reasons.",
    "Write a full cover letter for a nurse who wants to move from a hospital to a rural clinic.",
    "Write a long letter to my grandmother, to thank her for the summers I spent on her farm.",
    "Write a five-minute speech for the retirement of a colleague who ran our bakery for 30 years.",
    "Write a magazine article about a weekend in Lisbon, for someone who has never been there.",
)

CODE = tuple(
    f"Write {what}. Give the complete code, then a few tests."
    for what in (
        "a Python function that merges overlapping time intervals and reports the gaps left",
        "a Python function that finds the shortest path through a maze given as a list of strings",
        "two Python functions that convert integers to Roman numerals and back",
        "a Python function that evaluates arithmetic with brackets, without using eval",
        "a Python function that reads a CSV file of sales and finds each month's best product",
        "a Python function that finds duplicate files under a folder by hashing their contents",
        "a Python class for a cache that drops its least recently used item when it is full",
        "a Python function that orders tasks by their dependencies and detects cycles",
        "a JavaScript function that retries a failing request, and waits longer each time",
        "a JavaScript function that compares two nested objects and lists the paths that differ",
        "C functions that insert into, search and free a binary search tree",
        "a Java method that checks whether a filled Sudoku grid is valid",
    )
)

"""Text generation.

`prompts` makes one of `requests` of what a user gives, with the `tokenizer`, its chat `templates`
and the model's `configuration`. The `scheduler` takes each request's `continuation` through the
`decoder`, whose `states` it keeps: from known `prefixes` and in a `batch`, where `sharing` allows.
`sampling` chooses each token, and `generations` hands them out.
"""

from fixtensor.runtime.generation.generations import Generation, generate

__all__ = ["Generation", "generate"]

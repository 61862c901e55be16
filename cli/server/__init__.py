"""A server with OpenAI's interface.

The `guard` admits requests to the `app`, which reads their `parameters`. `completions` hands them
to the `worker`, and `choices` words the answers; `embeddings` serves the other kind of model. Each
failure becomes one of `errors`.
"""

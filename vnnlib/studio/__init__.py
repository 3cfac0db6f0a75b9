"""The local page. `document` is all that is edited, `session` has its history and jobs, and `views` draw it."""

"""Runs a Django view exactly once behind Semel's transactional mode. Copy this file into your project."""

import json
from functools import wraps
from typing import Any, Callable

from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse

View = Callable[..., HttpResponse]

STORED_HEADERS = ("Content-Type", "Content-Encoding", "ETag", "Location")


def exactly_once(view: View) -> View:
    """Commits the view's changes together with its response, or rolls them back if the status is 400 or above.

    If a retry has overtaken this attempt, commit_attempt raises and the changes are rolled back too.
    The response must be complete when the view returns it: not streamed, and already rendered.
    """

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with transaction.atomic():
            response = view(request, *args, **kwargs)
            if response.status_code >= 400:
                transaction.set_rollback(True)
                return response
            headers = {name: response[name] for name in STORED_HEADERS if name in response}
            with connection.cursor() as cursor:
                # no_effect lets a view succeed without writing. The check that it turns off is for autocommit.
                cursor.execute(
                    "SELECT semel.commit_attempt(%s, %s, %s::bytea, headers => %s, no_effect => true)",
                    [request.headers.get("Semel-Attempt"), response.status_code, response.content, json.dumps(headers)],
                )
            return response

    return wrapper

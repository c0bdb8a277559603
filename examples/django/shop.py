"""A shop in one file. An order, its stock and its receipt are one commit.

    export PGHOST=127.0.0.1 PGUSER=shop PGDATABASE=shop
    export DATABASE_URL=postgres://shop@127.0.0.1/shop SHOP_URL=http://127.0.0.1:8000
    semel migrate --config semel.toml
    semel stock set mug 100 --config semel.toml
    python3 shop.py setup
    python3 shop.py runserver --noreload 8000 &
    semel serve --config semel.toml &
    curl -i 127.0.0.1:8080/orders -H 'Idempotency-Key: first' --json '{"sku": "mug", "quantity": 2}'
"""

import json
import os
import secrets
import sys

import django
from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import InternalError, connection, models
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST
from psycopg2.errorcodes import NO_DATA_FOUND

from semel_django import exactly_once

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}},
    ROOT_URLCONF=__name__,
    SECRET_KEY=secrets.token_hex(),
)
django.setup()


class Order(models.Model):
    id = models.BigAutoField(primary_key=True)
    sku = models.TextField()
    quantity = models.PositiveIntegerField()

    class Meta:
        app_label = "shop"


def refusal(status: int, code: str) -> HttpResponse:
    return JsonResponse({"code": code}, status=status)


def take_stock(sku: str, quantity: int) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT semel.stock_take(%s, %s)", [sku, quantity])
        return cursor.fetchone()[0]


@require_POST
@exactly_once
def place_order(request: HttpRequest) -> HttpResponse:
    try:
        fields = json.loads(request.body)
        sku, quantity = fields["sku"], fields["quantity"]
    except (ValueError, KeyError, TypeError):
        return refusal(400, "BAD_ORDER")
    if not (isinstance(sku, str) and 1 <= len(sku) <= 100 and type(quantity) is int and 1 <= quantity <= 1000):
        return refusal(400, "BAD_ORDER")

    order = Order.objects.create(sku=sku, quantity=quantity)
    try:
        # Last, because the item stays locked until the commit. A refusal rolls the order back.
        if not take_stock(sku, quantity):
            return refusal(409, "SOLD_OUT")
    except InternalError as error:
        if getattr(error.__cause__, "pgcode", None) != NO_DATA_FOUND:
            raise
        return refusal(404, "UNKNOWN_ITEM")
    body = {"id": order.id, "sku": sku, "quantity": quantity}
    return JsonResponse(body, status=201, headers={"Location": f"/orders/{order.id}"})


def show_order(request: HttpRequest, number: int) -> HttpResponse:
    order = Order.objects.filter(id=number).values().first()
    return JsonResponse(order) if order else refusal(404, "UNKNOWN_ORDER")


urlpatterns = [path("orders", place_order), path("orders/<int:number>", show_order)]

if __name__ == "__main__":
    if sys.argv[1:] == ["setup"]:
        with connection.schema_editor() as editor:
            editor.create_model(Order)
    else:
        execute_from_command_line()

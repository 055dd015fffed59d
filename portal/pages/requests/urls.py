from django.urls import path

from governance.models import BudgetRequest
from portal.pages.common import comments
from portal.pages.requests import decisions, rounds, views

urlpatterns = [
    path("requests/", views.request_list, name="requests"),
    path("requests/new/", views.new_request, name="new-request"),
    path("requests/<id:pk>/", decisions.one_request, name="request"),
    path("requests/<id:pk>/withdraw/", decisions.withdraw, name="withdraw-request"),
    path("requests/<id:pk>/comment/", comments.comment, {"on": BudgetRequest}, name="comment-on-request"),
    path("requests/rounds/new/", rounds.set_round, name="set-round"),
    path("requests/rounds/<id:pk>/", rounds.one_round, name="round"),
]

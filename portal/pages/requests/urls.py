from django.urls import path

from governance.models import BudgetRequest
from portal.pages.common import comments
from portal.pages.requests import views

urlpatterns = [
    path("requests/", views.request_list, name="requests"),
    path("requests/new/", views.new_request, name="new-request"),
    path("requests/<id:pk>/", views.request_detail, name="request"),
    path("requests/<id:pk>/withdraw/", views.withdraw, name="withdraw-request"),
    path("requests/<id:pk>/comment/", comments.comment, {"on": BudgetRequest}, name="comment-on-request"),
]

from django.urls import path

from portal.pages.budgets import charges, views

urlpatterns = [
    path("budgets/", views.budget_list, name="budgets"),
    path("ledger/", views.ledger, name="ledger"),
    path("accounts/<id:pk>/", views.account, name="account"),
    path("accounts/<id:pk>/charges/", charges.charges, name="charges"),
]

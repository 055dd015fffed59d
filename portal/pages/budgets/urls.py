from django.urls import path

from portal.pages.budgets import views

urlpatterns = [
    path("budgets/", views.budget_list, name="budgets"),
    path("accounts/<id:pk>/", views.account, name="account"),
    path("accounts/<id:pk>/charges/", views.charges, name="charges"),
]

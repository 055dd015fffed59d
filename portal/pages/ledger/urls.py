from django.urls import path

from portal.pages.ledger import views

urlpatterns = [
    path("ledger/", views.ledger, name="ledger"),
]

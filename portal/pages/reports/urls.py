from django.urls import path

from portal.pages.reports import views

urlpatterns = [
    path("exports/", views.export_list, name="exports"),
    path("exports/statement/", views.statement_page, name="statement"),
    path("exports/prices/", views.prices, name="prices"),
    path("exports/prices/<id:pk>/remove/", views.delete_price, name="remove-price"),
    path("exports/files/<str:name>", views.download, name="download"),
]

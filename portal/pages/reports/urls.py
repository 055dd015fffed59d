from django.urls import path

from portal.pages.reports import exports, prices

urlpatterns = [
    path("exports/", exports.exports, name="exports"),
    path("exports/statement/", exports.statement_page, name="statement"),
    path("exports/prices/", prices.prices, name="prices"),
    path("exports/prices/<id:pk>/remove/", prices.remove, name="remove-price"),
    path("exports/files/<str:name>", exports.download, name="download"),
]

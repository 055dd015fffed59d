from django.urls import path

from governance import loans
from portal.pages.movements import views

urlpatterns = [
    path("jobs/<id:pk>/refund/", views.refund_job, name="refund-job"),
    path("windows/<id:pk>/refund/", views.refund_window, name="refund-window"),
    path("movements/", views.movement_list, name="movements"),
    path("movements/new/", views.move, name="move"),
    path("movements/<id:pk>/end/", views.settle, {"step": loans.end_early}, name="end-movement"),
    path("movements/<id:pk>/repay/", views.settle, {"step": loans.repay}, name="repay-loan"),
    path("movements/<id:pk>/forgive/", views.settle, {"step": loans.forgive}, name="forgive-loan"),
]

from django.urls import path

from planning.models import Trial
from portal.pages.trials import views

urlpatterns = [
    path("trials/", views.trial_list, name="trials"),
    path("trials/new/", views.new_trial, {"question": Trial.Question.COMPARE}, name="new-trial"),
    path("trials/capacity/", views.new_trial, {"question": Trial.Question.CAPACITY}, name="new-curve"),
    path("trials/<id:pk>/", views.trial, name="trial"),
    path("trials/<id:pk>/cancel/", views.cancel, name="cancel-trial"),
]

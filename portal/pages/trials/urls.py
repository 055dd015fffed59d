from django.urls import path

from planning.models import Trial
from portal.pages.trials import asking, suggestion, trials

urlpatterns = [
    path("plans/suggest/", suggestion.suggest, name="suggest-plan"),
    path("trials/", trials.trial_list, name="trials"),
    path("trials/new/", asking.new_trial, {"question": Trial.Question.COMPARE}, name="new-trial"),
    path("trials/capacity/", asking.new_trial, {"question": Trial.Question.CAPACITY}, name="new-curve"),
    path("trials/<id:pk>/", trials.trial, name="trial"),
    path("trials/<id:pk>/cancel/", trials.cancel, name="cancel-trial"),
]

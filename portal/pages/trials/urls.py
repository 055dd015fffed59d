from django.urls import path

from planning.models import Trial
from portal.pages.trials import asking, suggestion, trials

urlpatterns = [
    path("plans/suggest/", suggestion.suggest, name="suggest-plan"),
    path("plans/trials/", trials.trial_list, name="trials"),
    path("plans/trials/new/", asking.new_trial, {"question": Trial.Question.COMPARE}, name="new-trial"),
    path("plans/trials/capacity/", asking.new_trial, {"question": Trial.Question.CAPACITY}, name="new-curve"),
    path("plans/trials/<id:pk>/", trials.trial, name="trial"),
    path("plans/trials/<id:pk>/cancel/", trials.cancel, name="cancel-trial"),
]

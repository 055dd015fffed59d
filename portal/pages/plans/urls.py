from django.urls import path

from governance.models import Plan
from governance.plans import publishing, reverts
from portal.pages.common import comments
from portal.pages.plans import views

urlpatterns = [
    path("budgets/edit/", views.edit_hours, name="edit-budgets"),
    path("budgets/terms/<id:pk>/", views.edit_terms, name="edit-terms"),
    path("plans/", views.plan_list, name="plans"),
    path("plans/new/", views.new_plan, name="new-plan"),
    path("plans/<id:pk>/", views.plan, name="plan"),
    path("plans/<id:pk>/edit/", views.edit_hours, name="edit-plan"),
    path("plans/<id:pk>/rename/", views.rename, name="rename-plan"),
    path("plans/<id:pk>/keep/", views.keep_figures, name="keep-figures"),
    path("plans/<id:pk>/discard/", views.discard, name="discard-plan"),
    path("plans/<id:pk>/revert/", views.change_state, {"step": reverts.draft_revert}, name="revert-plan"),
    path("plans/<id:pk>/unschedule/", views.change_state, {"step": publishing.unschedule}, name="unschedule-plan"),
    path("plans/<id:pk>/comment/", comments.comment, {"on": Plan}, name="comment-on-plan"),
    path("plans/changes/<id:pk>/drop/", views.drop_change, name="drop-change"),
    path("plans/changes/<id:pk>/reserve/", views.choose_reserve, {"to_reserve": True}, name="change-to-reserve"),
    path("plans/changes/<id:pk>/pass-down/", views.choose_reserve, {"to_reserve": False}, name="pass-change-down"),
]

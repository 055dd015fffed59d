from django.urls import path

from portal.pages.jobs import listing, submission, views
from scheduling.jobs.actions import Action

urlpatterns = [
    path("jobs/", listing.job_list, name="jobs"),
    path("jobs/new/", submission.submit, name="submit"),
    path("jobs/preview/", submission.preview, name="preview-job"),
    path("jobs/act/", listing.act_on_many, name="act-on-jobs"),
    path("jobs/<id:pk>/", views.job, name="job"),
    path("jobs/<id:pk>/cancel/", views.cancel, name="cancel-job"),
    path("jobs/<id:pk>/hold/", views.hold_or_release, {"which": Action.HOLD}, name="hold-job"),
    path("jobs/<id:pk>/release/", views.hold_or_release, {"which": Action.RELEASE}, name="release-job"),
    path("jobs/<id:pk>/change/", views.change, name="change-job"),
    path("jobs/<id:pk>/renew/", views.renew, name="renew-job"),
    path("jobs/<id:pk>/upgrade/", views.upgrade, name="upgrade-job"),
]

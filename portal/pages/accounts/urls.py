from django.urls import path

from portal.pages.accounts import views

urlpatterns = [
    path("accounts/", views.account_tree, name="accounts"),
    path("accounts/new/", views.new_account, name="new-account"),
    path("accounts/<id:pk>/edit/", views.edit_account, name="edit-account"),
    path("accounts/<id:pk>/remove/", views.remove_account, name="remove-account"),
    path("accounts/<id:pk>/archive/", views.archive_account, name="archive-account"),
    path("accounts/<id:pk>/restore/", views.restore_account, name="restore-account"),
    path("accounts/<id:pk>/people/", views.members, name="members"),
    path("accounts/<id:pk>/people/<id:user>/remove/", views.remove_member, name="remove-member"),
]

from django.urls import path

from portal.pages.people import views

urlpatterns = [
    path("people/", views.people_list, name="people"),
    path("people/new/", views.new_person, name="new-person"),
    path("people/<id:pk>/", views.edit_person, name="edit-person"),
    path("people/<id:pk>/invite/", views.invite, name="invite"),
    path("people/<id:pk>/deactivate/", views.deactivate, name="deactivate"),
    path("people/<id:pk>/reactivate/", views.reactivate, name="reactivate"),
]

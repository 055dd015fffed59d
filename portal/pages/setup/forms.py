from django import forms

from portal.pages.common.forms import Form, new_password_field


class FirstAdministratorForm(Form):
    renamed = {"name": "lab_name"}

    lab_name = forms.CharField(label="Name of the lab", max_length=60)
    name = forms.CharField(label="Your name", max_length=150, required=False)
    username = forms.CharField(max_length=150, widget=forms.TextInput({"autocomplete": "username"}))
    password = new_password_field()

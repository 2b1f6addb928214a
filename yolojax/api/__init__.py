"""The functions behind the commands, exported as `yolojax.train_model` and so on."""
